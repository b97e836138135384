"""The Kubernetes manifests, with the secrets that docs/deploying.md makes, against `geminga config check`."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[3]
FOLDER = ROOT / "ops/kubernetes"


def stateful_sets():
    names = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
    objects = [found for name in names for found in yaml.safe_load_all((FOLDER / name).read_text())]
    return {found["metadata"]["name"]: found["spec"] for found in objects if found["kind"] == "StatefulSet"}


def variables(pod):
    given = [variable for variable in pod["containers"][0]["env"] if "value" in variable]
    return {variable["name"]: variable["value"].replace("$(POD)", "pod-0") for variable in given}


class Manifests(unittest.TestCase):
    def setUp(self):
        """Runs the manual's commands, with a `kubectl` that lays each secret out as a folder."""
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        [script] = re.findall(r"```sh\n([^`]*kubectl[^`]*)```", (ROOT / "docs/deploying.md").read_text())
        stand_ins = """
            geminga() { "$GEMINGA" "$@"; }
            kubectl() {
                [[ $* == "-n geminga create secret generic "* ]] || return 0
                mkdir "$6"; for flag in "${@:7}"; do cp "${flag#--from-file=}" "$6"; done
            }
        """
        subprocess.run(["bash", "-ec", stand_ins + script], cwd=self.home, check=True)

    def mounted(self, pod, text):
        """Points paths in the pod at the secrets that are mounted there."""
        secrets = {v["name"]: v["secret"]["secretName"] for v in pod["volumes"] if "secret" in v}
        for mount in pod["containers"][0]["volumeMounts"]:
            if mount["name"] in secrets:
                text = text.replace(f"{mount['mountPath']}/", f"{self.home / secrets[mount['name']]}/")
        return text

    def test_each_role_accepts_its_settings(self):
        for role in ("broker", "storage"):
            pod = stateful_sets()[role]["template"]["spec"]
            config = self.home / f"{role}.toml"
            config.write_text(self.mounted(pod, (FOLDER / "geminga.toml").read_text()))
            check = [os.environ["GEMINGA"], "config", "check", config]
            said = subprocess.run(check, env=variables(pod), capture_output=True, text=True)
            self.assertEqual(said.returncode, 0, said.stderr)
            self.assertIn(f"role {role}", said.stdout)

    def test_etcd_compacts_and_has_its_files(self):
        pod = stateful_sets()["etcd"]["template"]["spec"]
        settings = variables(pod)
        self.assertEqual(settings["ETCD_AUTO_COMPACTION_MODE"], "periodic")
        self.assertEqual(settings["ETCD_AUTO_COMPACTION_RETENTION"], "5m")
        self.assertRegex(settings["ETCD_INITIAL_CLUSTER"], r"^etcd-0=\S+,etcd-1=\S+,etcd-2=\S+$")
        files = [self.mounted(pod, value) for name, value in settings.items() if name.endswith("_FILE")]
        self.assertEqual([Path(file).is_file() for file in files], [True] * 6)
