"""`geminga group`."""

from groups import Member, refused
from groups_wire import commit, fetch
from support import Case, eventually, geminga, numbered, report


class Commands(Case):
    def test_members_assignments_and_lag(self):
        geminga("topic", "create", self.topic, "--partitions", "2")
        self.send(numbered(range(10)), partition=0)
        for protocol in ("classic", "consumer"):
            commit(self.wire(), protocol, self.topic, {0: 4})
            conf = {
                "group_id": protocol,
                "group_protocol": protocol,
                "group_instance_id": "one",
                "client_id": "app",
            }
            member = Member(self, enable_auto_commit=False, **conf)
            eventually("it had both partitions", lambda member=member: len(member.held) == 2)

            listed = {"name": protocol, "protocol": protocol, "state": "Stable", "members": 1}
            self.assertIn(listed, report("group", "list"))
            self.assertRegex(geminga("group", "list").decode(), rf"\n{protocol} +{protocol} +Stable +1\n")
            group, topic = report("group", "describe", protocol), f"public/default/{self.topic}"
            [described] = group["members"]
            wanted = {
                "instance": "one",
                "client_id": "app",
                "host": "127.0.0.1",
                "assignment": {topic: [0, 1]},
            }
            self.assertEqual(described, wanted | {"id": described["id"]})
            places = [(it["offset"], it["end_offset"], it["lag"], it["member"]) for it in group["partitions"]]
            self.assertEqual(places, [(4, 10, 6, described["id"]), (None, 0, None, described["id"])])
            self.assertEqual((group["lag"], group["topics"]), (6, [topic]))
            shown = geminga("group", "describe", protocol).decode()
            self.assertRegex(shown, rf" one +app +127.0.0.1 +{self.topic}:0,1\n")
            self.assertRegex(shown, rf"\n{self.topic} +0 +4 +10 +6 ")
            for command in (["reset", protocol, "--to", "earliest"], ["delete", protocol]):
                self.assertIn("has members", refused("group", *command))

    def test_resets_and_deletions(self):
        wire, group, topics = self.wire(), "a group/\N{SNOWMAN}", [f"{self.topic}-{it}" for it in "ab"]
        for topic in topics:
            geminga("produce", topic, stdin=b"1\n2\n3\n")
            commit(wire, group, topic, {0: 1})

        def offsets():
            return [offset for offset, *_ in fetch(wire, group).values()]

        self.assertEqual(report("group", "reset", group, "--to", "latest"), {"done": "reset", "group": group})
        self.assertEqual(offsets(), [3, 3])
        geminga("group", "reset", group, "--topic", topics[1], "--to", "2")
        self.assertIn("--topic", refused("group", "reset", group, "--to", "0"))
        unknown = ["--topic", topics[0], "--topic", "other", "--to", "earliest"]
        self.assertIn("no commits in", refused("group", "reset", group, *unknown))
        past = ["--topic", topics[1], "--to", "1798750000000"]
        self.assertIn("past the end", refused("group", "reset", group, *past))
        self.assertEqual(offsets(), [3, 2])

        geminga("namespace", "create", "public/other")
        self.assertEqual(report("group", "list", "public/other"), [])
        self.assertIn("has no group", refused("group", "delete", group, "--namespace", "public/other"))
        self.assertIn("does not exist", refused("group", "list", "public/missing"))
        geminga("group", "delete", group)
        self.assertEqual(offsets(), [])
        self.assertIn("has no group", refused("group", "describe", group))
