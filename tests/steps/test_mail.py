import pandas as pd

import nbflow as nf
from tests.support.mail import postbox_fixture  # noqa: F401


def flow(postbox, **changes):
    settings = {"sender": "sync@example.org", "to": "{{ input.people.email }}", "subject": "{{ input.note }}"}
    step = nf.Email("mail", body="{{ input.people | length }} people", **settings | changes)
    return nf.Flow("f", step, connections={"mail": nf.Smtp("127.0.0.1", postbox.port, security="none")})


GIVEN = {"people": pd.DataFrame({"email": ["a@example.org", "b@example.org"], "sum": "=1+1"}), "note": "<i>\nHi"}


def test_a_message_is_rendered_with_its_attachments(postbox):
    attach = {"{{ input.people | length }}.csv": "people", "note.txt": "{{ input.note }}"}
    done = flow(postbox, attach=attach, html="<b>{{ input.note }}</b>").run(input=GIVEN, show=False)
    (message,) = postbox.messages
    assert (message["To"], message["Subject"]) == ("a@example.org, b@example.org", "<i> Hi")
    assert message.get_body(["plain"]).get_content().strip() == "2 people"
    assert message.get_body(["html"]).get_content().startswith("<b>&lt;i&gt;")
    files = {part.get_filename(): part.get_content() for part in message.iter_attachments()}
    assert files == {"2.csv": "email,sum\na@example.org,'=1+1\nb@example.org,'=1+1\n", "note.txt": "<i>\nHi"}
    assert "formula" in done["Email"].message


def test_an_unknown_attachment_sends_nothing(postbox):
    done = flow(postbox, attach={"a.csv": "peple"}).run(input=GIVEN, show=False, check=False)
    assert "Did you mean 'people'" in done.error.message
    assert postbox.messages == []


def test_a_dry_run_says_who_would_have_got_it(postbox):
    done = flow(postbox, attach={"a.csv": "people"}).run(input=GIVEN, show=False, dry_run=True)
    assert "would have sent '<i> Hi' to a@example.org, b@example.org, with a.csv" in done["Email"].message
    assert postbox.messages == []


def test_a_cancel_hangs_up_on_a_stalled_server(postbox):
    started = flow(postbox, to="slow@example.org").start(input=GIVEN, show=False)
    assert postbox.stalled.wait(30)
    started.cancel()
    assert (started.wait().status, started.warnings) == ("cancelled", [])
    assert postbox.abandoned.wait(30)
