name: log_investigator
description: Investigates a service's recent logs.
instructions: Read the service's recent logs, and say what stands out.
model:
  script:
    - calls: [{tool: recent_logs, args: {service: order-api}}]
    - "{result}"
tools:
  - tools:recent_logs
