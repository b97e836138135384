"""Credentials as Confluent's clients send them, and the right that each route needs."""

import os

from support import Case, avro, call, field

ANY_RIGHT = "root watcher owner keeper writer reader"
PRODUCERS, KEEPERS = "root owner keeper writer", "root owner keeper"


class Secured(Case):
    def test_clients_show_a_password_or_a_token(self):
        schema, token = avro(field("a")), os.environ["TOKEN_reader"]
        writer = self.client(basic_auth_user_info=f"writer:{os.environ['PASSWORD_writer']}")
        known = writer.register_schema("s", schema)
        bearer = {
            "credentials_source": "STATIC_TOKEN",
            "token": token,
            "logical_cluster": "c",
            "identity_pool_id": "p",
        }
        for conf in (
            {"basic_auth_user_info": f"token:{token}"},
            {f"bearer_auth_{name}": value for name, value in bearer.items()},
        ):
            self.assertEqual(self.client(**conf).lookup_schema("s", schema).schema_id, known)
            self.refused(40301, self.client(**conf).register_schema, "s", schema)
        self.refused(401, self.client().get_schema, known)
        self.refused(401, self.client(basic_auth_user_info="writer:wrong").get_schema, known)

    def test_rights(self):
        # The bodies are not valid, so the calls that are allowed change nothing.
        for allowed, route, body in [
            (ANY_RIGHT, "GET /subjects", None),
            (ANY_RIGHT, "GET /registry/public/default/schemas/ids/1", None),
            (ANY_RIGHT, "GET /config", None),
            (ANY_RIGHT, "POST /subjects/none", {}),
            (ANY_RIGHT, "POST /compatibility/subjects/none/versions", {}),
            (PRODUCERS, "POST /subjects/none/versions", {}),
            (KEEPERS, "POST /subjects/none/versions", {"id": 1}),
            (KEEPERS, "DELETE /subjects/none", None),
            (KEEPERS, "DELETE /subjects/none/versions/1", None),
            (KEEPERS, "PUT /config", []),
            (KEEPERS, "PUT /mode/none", []),
            ("root watcher", "GET /registry/acme/private/subjects", None),
            ("root watcher", "GET /registry/acme/none/subjects", None),
        ]:
            method, path = route.split()
            for role in [*ANY_RIGHT.split(), "stranger"]:
                header = {"Authorization": f"Bearer {os.environ[f'TOKEN_{role}']}"}
                status, _ = call(method, self.url + path, body, header)
                self.assertEqual(status == 403, role not in allowed.split(), (role, route))
