# Slack's "Create New App > From a manifest" takes this file. First put your TARRY_PUBLIC_URL in request_url.
# docs/notifications.md has the other steps.
display_information:
  name: Tarry
  description: Asks for approval before agents act.
features:
  bot_user:
    display_name: Tarry
    always_online: false
oauth_config:
  scopes:
    bot:
      # To post and update its own messages, in the channels that it is invited to. It reads nothing.
      - chat:write
settings:
  interactivity:
    is_enabled: true
    request_url: https://tarry.example.com/slack/actions
  org_deploy_enabled: false
  socket_mode_enabled: false
  token_rotation_enabled: false
