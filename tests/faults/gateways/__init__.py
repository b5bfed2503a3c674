"""A fault run through two gateways, on every protocol, where the features of an assistant meet.

    words.py       the marked words that the checks look for
    app.py         the assistant, and the gateway's process
    providers.py   the two servers of models
    caller.py      one person's HTTP requests, which it repeats when they fail
    protocols.py   each protocol's requests                a new protocol goes here
    users.py       those who chat, edit and delete
    staff.py       those who approve, and read audits
    faults.py      what goes wrong meanwhile
    stored.py      what the store holds at the end
    counts.py      how much happened, and how much must
    checks.py      what must be true afterwards            a new check goes here and in story.py
    bills.py       which requests lack a bill, with time measured by ticks.py
    planted.py     old faults, put back to show that the run finds them

docs/extending/fault-run.md says what must hold.
"""
