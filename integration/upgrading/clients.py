"""What programs of the old release do, which must work the same against the new servers."""

import json
import os
import subprocess
from pathlib import Path

from .regions import Region

SCHEMA = '{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}'
ORDERS = "".join(f'{{"cents":{cents}}}\n' for cents in range(100))

# Each with a text that its output must have.
ADMIN_COMMANDS = [
    ("tenant create acme --allowed-regions us", ""),
    ("tenant describe acme --json", '"us"'),
    ("namespace create acme/billing --ttl 30d", ""),
    ("namespace describe acme/billing --json", "2592000000"),
    ("role grant clerk acme/billing --rights produce", ""),
    ("role list acme/billing", "clerk"),
    ("topic create acme/billing/t --partitions 2", ""),
    ("topic update acme/billing/t --partitions 3 --retention-size 1GiB", ""),
    ("topic describe acme/billing/t --json", "1073741824"),
    ("topic list acme/billing", "acme/billing/t"),
    ("topic delete acme/billing/t", ""),
    ("namespace delete acme/billing", ""),
    ("tenant delete acme", ""),
    ("schema list orders --json", "cents"),
    ("subscription reset orders s --to earliest", ""),
    ("subscription skip orders s --count 23", ""),
    ("subscription list orders --json", '"backlog": 77'),
    ("subscription delete orders s", ""),
    ("topic compact orders", ""),
    ("read orders --compacted", '{"cents":99}'),
    ("cluster status", "BROKER"),
    ("cluster health", "us"),
    ("region list", "eu"),
    ("geo limit eu 1GiB", ""),
    ("geo status --json", "1073741824"),
]


def check_commands(old: Path, region: Region, directory: Path) -> None:
    schema = directory / "order.avsc"
    schema.write_text(SCHEMA)
    produce = f"produce orders --format jsonl --schema {schema} --key k --compression zstd --acks regions:2"
    region.run(old, produce, ORDERS)
    assert region.run(old, "read orders") == ORDERS
    assert region.run(old, "consume orders -s s --from earliest --count 100") == ORDERS
    large = "0123456789" * 600_000
    region.run(old, "produce chunked --format raw", large)
    assert region.run(old, "read chunked --format raw") == large
    assert exported(old, region, f"orders --output {directory}/orders.parquet") == 100
    for command, expected in ADMIN_COMMANDS:
        output = region.run(old, command)
        assert expected in output, (command, output)


def exported(program: Path, region: Region, arguments: str) -> int:
    return int(json.loads(region.run(program, f"export {arguments} --json"))["rows"])


def check_program(program: Path, region: Region) -> None:
    variables = {**os.environ, "GEMINGA_URL": region.url}
    subprocess.run([program], env=variables, stdout=subprocess.DEVNULL, check=True, timeout=120)
