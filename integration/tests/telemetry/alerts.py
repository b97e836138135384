"""Gives `promtool` a minute-by-minute history of each fault, and of what only looks like one."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import yaml

FOLDER = Path(__file__).parents[3] / "ops/monitoring"
GIB = 1 << 30


def histogram(name, fast, every):
    buckets = {"0.1": fast, "10": every, "+Inf": every}
    return {f'{name}_bucket le="{bound}"': values for bound, values in buckets.items()}


def gaps(messages, complete="1x30"):
    return {'geo_link_gap_messages to="eu"': messages, "geo_status_complete": complete}


def link(up, paused):
    return {'geo_link_up to="eu"': f"{up}x30", 'geo_link_paused to="eu"': f"{paused}x30"}


# The series of one node over 30 minutes, in promtool's notation, and the alert that fires at their end.
FAULTS = [
    ("NodeDown", {"up": "0x30"}),
    ("MetadataUnreachable", {'metadata_reachable store="region"': "0x30"}),
    ("EtcdLarge", {'metadata_database_bytes store="global"': f"{2 * GIB}x30"}),
    ("Problem", {'problems kind="partition-unloadable",severity="critical"': "2x30"}),
    ("Warning", {'problems kind="fewer-copies",severity="warning"': "1x30"}),
    ("StorageFailed", {"storage_failed": "1x30"}),
    ("StorageFull", {"storage_full": "1x30"}),
    ("DiskFilling", {"storage_free_bytes": "10x30", "storage_used_bytes": "90x30"}),
    ("UnderReplicated", {"under_replicated_ledgers": "1x30"}),
    ("SlowSyncs", histogram("storage_sync_seconds", "0+90x30", "0+100x30")),
    ("SlowPublishes", histogram("publish_seconds", "0+90x30", "0+100x30")),
    ("PublishesRefused", {'publish_refusals_total reason="storage_full"': "0+1x30"}),
    ("BacklogOld", {'subscription_backlog_age_seconds topic="t",subscription="s"': "3600+60x30"}),
    ("LinkDown", link(up=0, paused=0)),
    ("ReplicationLag", {'geo_link_oldest_unshipped_seconds to="eu"': "0+60x30"}),
    ("ReplicationLag", {'geo_link_ack_lag_seconds to="eu"': "0+60x30"}),
    ("ReplicationGap", gaps("0x24 5x5")),
    ("ReplicationGap", gaps("0x24 5x5", complete="1x20 0x9")),
    ("ReplicationUnknown", {"geo_status_complete": "0x30"}),
    # A topic with an old gap is deleted, and then another has a smaller one.
    ("ReplicationGap", gaps("9x19 0x4 5x5")),
    ("HomeUnprotected", {'home_unprotected namespace="a/b"': "1x30"}),
    ("HomeSetAside", {"home_set_aside_messages": "3x30"}),
    ("TransactionOpen", {"transaction_age_seconds": "0+60x30"}),
    ("MemoryShareFull", {'memory_used_bytes share="a"': "95x30", 'memory_budget_bytes share="a"': "100x30"}),
    ("ActorsRestarting", {'actor_restarts_total kind="partition"': "0+2x30"}),
]
HARMLESS = [
    {"up": "1x27 0 1x1", "under_replicated_ledgers": "0x24 3x5"},
    {"storage_free_bytes": "20x30", "storage_used_bytes": "80x30"},
    histogram("storage_sync_seconds", "0+100x30", "0+100x30"),
    {'publish_refusals_total reason="throttled"': "0+100x30"},
    {'problems kind="none",severity="warning"': "0x30"},
    link(up=0, paused=1),
    link(up=1, paused=0),
    gaps("5x30"),
    # An old gap is counted again when etcd is back.
    gaps("5x12 0x6 5x10", complete="1x12 0x6 1x10"),
    # The node restarts, and its count with it.
    {'actor_restarts_total kind="partition"': "50x24 0x5"},
]


def case(alert, series):
    def named(key):
        name, _, labels = key.partition(" ")
        name = name if name == "up" else f"geminga_{name}"
        return f'{name}{{job="geminga",instance="n",region="us",{labels}}}'

    firing = [{"labels": f'{{alertname="Geminga{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "name": f"{alert}: {series}",
        "interval": "1m",
        "input_series": [{"series": named(key), "values": values} for key, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": firing}],
    }


class Rules(unittest.TestCase):
    def promtool(self, command, document):
        with tempfile.NamedTemporaryFile("w") as file:
            yaml.safe_dump(document, file)
            said = subprocess.run(["promtool", command, "rules", file.name], capture_output=True, text=True)
        self.assertEqual(said.returncode, 0, said.stdout + said.stderr)

    def test_each_fault_fires_its_own_alert(self):
        [group] = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
        self.assertEqual({rule["alert"] for rule in group["rules"]}, {f"Geminga{name}" for name, _ in FAULTS})
        tests = [case(*fault) for fault in FAULTS] + [case(None, series) for series in HARMLESS]
        self.promtool("test", {"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests})

    def test_the_dashboards_queries_parse(self):
        panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
        self.assertGreater(len(queries), 10)
        rules = [
            {"record": f"query{at}", "expr": query.replace("$__rate_interval", "1m")}
            for at, query in enumerate(queries)
        ]
        self.promtool("check", {"groups": [{"name": "dashboard", "rules": rules}]})
