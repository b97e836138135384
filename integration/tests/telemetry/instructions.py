"""Reads a callgrind profile on stdin, and prints all its instructions and those that went to tracing.

Tracing is every call from other code into a tracing function, with all that it calls in turn, such as the
allocator. Other functions that are generic over a tracing type add their own instructions. Where tracing
calls shared code that calls back, that part counts twice, so the figure errs high.
"""

import re
import sys
from collections import Counter, defaultdict

# Only the exporter uses hyper in the workload.
TRACING = re.compile(
    r"^<?(geminga\w*(::\w+)*::trace::|geminga_telemetry::|opentelemetry_proto::|hyper::|h2::)"
    r"|^<?geminga[\w:]*>?::trace(_\w+)?\b"
    r"|geminga_telemetry::trace::export"
)
MENTIONS = re.compile(r"geminga[\w:]*::trace::")

own, calls = Counter(), defaultdict(Counter)
function = callee = None
is_call = False
for line in sys.stdin:
    if line.startswith("fn="):
        function = line[3:].strip()
    elif line.startswith("cfn="):
        callee = line[4:].strip()
    elif line.startswith("calls="):
        is_call = True
    elif line[0] in "0123456789+-*":
        cost = sum(map(int, line.split()[1:2]))
        (calls[callee] if is_call else own)[function] += cost
        is_call = False

inside = {name for name in own if TRACING.search(name)}
while more := {name for name, callers in calls.items() if name not in inside and callers.keys() <= inside}:
    inside |= more
entered = Counter({name: sum(n for by, n in calls[name].items() if by not in inside) for name in inside})
entered.update({name: cost for name, cost in own.items() if name not in inside and MENTIONS.search(name)})
print(own.total(), entered.total())
if "--list" in sys.argv:
    for name, cost in entered.most_common(20):
        print(f"{cost:12} {name[:200]}", file=sys.stderr)
