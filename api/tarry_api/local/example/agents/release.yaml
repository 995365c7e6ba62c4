name: release
instructions: >
  You release services. Check the service, then deploy the version that you were asked for.
  If a person rejects the deploy, stop and say so.

# These replies are fixed, so that the example needs no API key. For a real model, replace the block:
#   model: openai:gpt-6.2-sol
model:
  script:
    - calls:
        - tool: service_status
          args: {service: order-api}
    - calls:
        - tool: deploy_service
          args: {service: order-api, version: 2.4.0}
    - text: "deploy_service answered: {result}"

tools:
  - tools:service_status # only reads, so it runs freely
  - use: tools:deploy_service
    approval:
      - when: {env: staging}
        action: allow
      - message: A production release needs a person's approval.
        decisions: [approve, edit, reject]
        expires_after: 3d
        # approvers: [sre]
        # quorum: 2
