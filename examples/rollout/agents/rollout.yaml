name: rollout
instructions: Check the service's health, then roll out the version that you are asked for.

# Scripted, so that the example needs no key. For a real one, write for example: model: openai:gpt-6.2-sol
model:
  script:
    - calls: [{tool: service_health, args: {service: order-api}}]
    - text: order-api is healthy, so I propose the rollout.
      calls: [{tool: roll_out, args: {service: order-api, version: "2.4.0", env: production}}]
    - "{result}"

tools:
  - tools:service_health
  - use: tools:roll_out
    approval:
      - when: {env: staging}
        action: allow
      - approvers: [on-call]
        quorum: 2
        self_approval: false
        expires_after: 3d
        on_expiry: stop
        code: PRODUCTION_ROLLOUT
        message: A production rollout needs two people from on-call.
        metadata: {risk: high}
