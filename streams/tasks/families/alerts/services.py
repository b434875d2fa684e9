"""The table of alerts. To add a service, give it a row, and a class for whatever sets it apart."""

from streams.tasks import task
from streams.tasks.families.alerts import incidents, messages, slack
from streams.tasks.families.alerts.senders import Execution, Sender, Webhook

_PREFIX = "io.kestra.plugin."

TYPES: dict[str, type[Sender]] = {
    "discord.DiscordIncomingWebhook": Webhook,
    "discord.DiscordExecution": messages.DiscordExecution,
    "googleworkspace.chat.GoogleChatIncomingWebhook": Webhook,
    "googleworkspace.chat.GoogleChatExecution": messages.GoogleChatExecution,
    "jira.issues.Create": incidents.JiraIssue,
    "line.LineExecution": messages.LineExecution,
    "meta.whatsapp.WhatsAppIncomingWebhook": Webhook,
    "meta.whatsapp.WhatsAppExecution": messages.WhatsAppExecution,
    "microsoft365.teams.TeamsIncomingWebhook": Webhook,
    "microsoft365.teams.TeamsExecution": messages.TeamsExecution,
    "opsgenie.OpsgenieAlert": incidents.OpsgenieAlert,
    "opsgenie.OpsgenieExecution": incidents.OpsgenieExecution,
    "pagerduty.PagerDutyAlert": incidents.PagerDutyAlert,
    "pagerduty.PagerDutyExecution": incidents.PagerDutyExecution,
    "sentry.SentryAlert": incidents.SentryAlert,
    "sentry.SentryExecution": incidents.SentryExecution,
    "slack.notifications.SlackIncomingWebhook": slack.SlackWebhook,
    "slack.notifications.SlackExecution": slack.SlackExecution,
    "squadcast.SquadcastIncomingWebhook": Webhook,
    "squadcast.SquadcastExecution": incidents.SquadcastExecution,
    "telegram.TelegramSend": messages.TelegramSend,
    "telegram.TelegramExecution": messages.TelegramExecution,
    "tencent.qq.QQIncomingWebhook": messages.QQWebhook,
    "tencent.qq.QQExecution": messages.QQExecution,
    "twilio.notify.TwilioAlert": messages.TwilioAlert,
    "twilio.notify.TwilioExecution": messages.TwilioExecution,
    "twilio.sendgrid.SendGridMailSend": messages.SendGridMailSend,
    "twilio.sendgrid.SendGridMailExecution": messages.SendGridMailExecution,
    "zapier.TriggerZap": incidents.TriggerZap,
    "zenduty.ZendutyAlert": Webhook,
    "zenduty.ZendutyExecution": incidents.ZendutyExecution,
    "zulip.ZulipIncomingWebhook": Webhook,
    "zulip.ZulipExecution": slack.ZulipExecution,
}
# A package such as `meta.whatsapp` was once `notifications.whatsapp`. These are the exceptions.
_OLD_PACKAGES: dict[str, list[str]] = {
    "googleworkspace.chat": ["notifications.google"],
    "jira.issues": [],
    "slack.notifications": ["notifications.slack", "slack"],
    "tencent.qq": [],
    "twilio.notify": ["notifications.twilio"],
    "zapier": [],
}


def _install(name: str, kind: type[Sender]) -> None:
    package, _, last = name.rpartition(".")
    old = _OLD_PACKAGES.get(package, [f"notifications.{package.rpartition('.')[2]}"])
    if issubclass(kind, Execution):
        kind.__doc__ = f"Tells {last.removesuffix('Execution')} how an execution stands, by default this one."
    task(_PREFIX + name, aliases=[f"{_PREFIX}{each}.{last}" for each in old], ignored=kind.ignored)(kind)


for _name, _kind in TYPES.items():
    _install(_name, _kind)
