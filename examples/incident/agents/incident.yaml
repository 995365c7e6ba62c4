name: incident
instructions: |
  Have the logs and the recent changes investigated at the same time. Propose a fix.
  Once it is deployed, let it soak for ten minutes, check the error rate, and report.

# Scripted, so that the example needs no key. For a real one, write for example: model: openai:gpt-6.2-sol
model:
  script:
    - calls:
        - {tool: log_investigator, args: {task: Find what order-api's errors have in common.}}
        - {tool: change_investigator, args: {task: Find what changed in order-api today.}}
    - text: The errors began with 2.4.0, which cut the connection pool. I propose going back to 2.3.9.
      calls: [{tool: deploy_fix, args: {service: order-api, version: "2.3.9"}}]
    - calls: [{tool: sleep, args: {seconds: 600}}, {tool: error_rate, args: {service: order-api}}]
    - '{"cause": "2.4.0 cut the connection pool.", "fix": "Rolled back to 2.3.9.", "resolved": true}'

tools:
  - agent: log_investigator
  - agent: change_investigator
  - use: tools:deploy_fix
    approval: {message: This deploys to production during an incident., expires_after: 2h}
  - sleep
  - tools:error_rate

output: schemas:Report
limits: {model_steps: 30, max_duration: 1d}
