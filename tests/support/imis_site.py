"""The part of the iMIS REST API that nbflow uses, as a script for a web server."""

from urllib.parse import parse_qs, parse_qsl, urlsplit

from tests.support.web import Answer

QUERY, PASSWORD = "$/Feeds/All members", "imis p&ss+word"


def members(count):
    return [{"ID": f"{n:05}", "Age": 20 + n, "Region": "EU" if n % 2 else "US"} for n in range(count)]


def _listed(values):
    return {"$type": "System.Collections.Generic.List`1, mscorlib", "$values": values}


def _cell(name, value):
    if value is None:
        return {"Name": name}
    return {"Name": name, "Value": value if isinstance(value, str) else {"$type": "System.Int32", "$value": value}}


class ImisSite:
    """``tamper`` may change a page, or return another answer, just before it is sent."""

    def __init__(self, rows, *, page_size=100, expires_in=1199):
        self.rows, self.page_size, self.expires_in = rows, page_size, expires_in
        self.logins = 0
        self.token = None
        self.tamper = lambda page: None

    def __call__(self, request):
        if (request.method, request.path) == ("POST", "/token"):
            return self._log_in(dict(parse_qsl(request.body.decode())))
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return Answer({"Message": "Authorization has been denied for this request."}, 401)
        if request.query["QueryName"] != QUERY:
            return Answer(b"Query not found", 404)
        if request.path == "/api/query":
            region = request.query.get("Region")
            items = [{"$type": "System.Dynamic.ExpandoObject", **row} for row in self._in(region)]
        else:
            region = parse_qs(urlsplit(request.target).query, keep_blank_values=True)["parameter"][-1]
            items = [{"Properties": _listed([_cell(*pair) for pair in row.items()])} for row in self._in(region)]
        start = int(request.query.get("offset", 0))
        end = start + min(int(request.query.get("limit", 100)), self.page_size)
        more = end < len(items)
        page = {"Items": _listed(items[start:end]), "Offset": start, "TotalCount": len(items), "NextPageLink": None}
        page |= {"HasNext": more, "NextOffset": end if more else 0}
        return self.tamper(page) or page

    def _in(self, region):
        return [row for row in self.rows if not region or row["Region"] == region]

    def _log_in(self, form):
        if form != {"grant_type": "password", "username": "sync", "password": PASSWORD}:
            return Answer({"error": "invalid_grant", "error_description": f"{form.get('password')} is wrong"}, 400)
        self.logins += 1
        self.token = f"imis-token-{self.logins}"
        return {"access_token": self.token, "token_type": "bearer", "expires_in": self.expires_in}
