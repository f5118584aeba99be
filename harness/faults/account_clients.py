"""HTTP clients for a stack's accounts. Each sends the headers that a browser would."""

from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import httpx

PASSWORD = "long enough to pass"
ROLES = {"operator": "operator", "locum": "operator", "viewer": "viewer"}


class AccountClients(ExitStack):
    """Without `accounts` there is only the operator, authenticated by the token in `link`."""

    def __init__(self, link, accounts):
        super().__init__()
        page = urlsplit(link)
        self.origin = f"http://{page.netloc}"
        self.operator = self.token_client = self._create_bearer_client(
            parse_qs(page.query)["token"][0]
        )
        if accounts:
            for name in ROLES:
                self.add_account(name)
            self.operator, self.locum, self.viewer = map(self.sign_in, ROLES)
            self.api_client = self._create_bearer_client(
                self.operator.post("/account/key").json()["key"]
            )

    def add_account(self, name):
        account = {"name": name, "role": ROLES[name], "password": PASSWORD}
        self.token_client.post("/accounts", json=account).raise_for_status()

    def sign_in(self, name, client=None):
        client = client or self._create_client({"Origin": self.origin})
        client.post("/sign-in", json={"name": name, "password": PASSWORD}).raise_for_status()
        return client

    def _create_bearer_client(self, secret):
        return self._create_client({"Authorization": f"Bearer {secret}"})

    def _create_client(self, headers):
        api = f"{self.origin}/api"
        client = httpx.Client(base_url=api, headers=headers, trust_env=False, timeout=10)
        return self.enter_context(client)


def get_auth_headers(client):
    """Returns the client's current authentication headers."""
    headers = client.build_request("GET", "/").headers
    return {
        name: headers[name] for name in ("Authorization", "Cookie", "Origin") if name in headers
    }
