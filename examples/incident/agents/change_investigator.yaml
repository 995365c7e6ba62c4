name: change_investigator
description: Investigates a service's recent changes.
instructions: Read the service's recent changes, and say what stands out.
model:
  script:
    - calls: [{tool: recent_changes, args: {service: order-api}}]
    - "{result}"
tools:
  - tools:recent_changes
