"""Reads users' totals from levee serve, and invalidates them.

    levee serve --demo &
    python3 client.py http://127.0.0.1:8080 u7 u8
"""

import json
import os
import sys
from decimal import Decimal
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen


def call(method: str, gateway: str, cache: str, *key: str) -> bytes:
    path = "/".join(quote(part, safe="") for part in key)
    token = os.environ.get("LEVEE_TOKEN", "")
    request = Request(f"{gateway}/v1/{cache}/{path}", method=method, headers={"Authorization": f"Bearer {token}"})
    with urlopen(request, timeout=15) as response:
        return response.read()


def read(gateway: str, cache: str, *key: str) -> object:
    """Returns the value, or None if there is no such row. A 503 is worth another try in a second."""
    try:
        return json.loads(call("GET", gateway, cache, *key), parse_float=Decimal)  # a price keeps its digits
    except HTTPError as error:
        if error.code == 404 and json.load(error)["error"] == "not_found":
            return None
        raise


if __name__ == "__main__":
    gateway, *users = sys.argv[1:]
    for user in users:
        print(read(gateway, "order-total", user))
        call("DELETE", gateway, "order-total", user)  # after a write to the database has committed
