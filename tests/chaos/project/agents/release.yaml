name: release
instructions: Look, sync, then deploy.
model:
  script:
    - calls: [{tool: look}, {tool: look}, {tool: sync}]
    - calls: [{tool: deploy, args: {version: 1}}]
    - Done.
tools:
  - tools:look
  - {use: tools:sync, approval: allow}
  - use: tools:deploy
    approval: {approvers: [sre], quorum: 2, self_approval: false}
