kind: io.statefun.endpoints.v2/http
spec:
  functions: research/*
  urlPathTemplate: http://127.0.0.1:8000/statefun
---
kind: io.statefun.agent.v1/agent
spec:
  function: example/researcher
  runState: [notes]
  actions:
    - {function: research/plan, listensTo: [io.statefun.types/string]}
    - {function: research/lookup, listensTo: [research/Lookup]}
    # Each of a join's tasks needs what the one before it wrote, so starting early would only make it run twice.
    - {function: research/gather, listensTo: [research/Finding, io.statefun.runtime/TaskFailed], parallel: false}
