"""HEADRACE_KAFKA=HOST:PORT ALERT_URL=https://... python alert_on_failure.py worker"""

import os

from streams.events import State, make_app, state_changes

app = make_app("alert-on-failure")


@app.agent(state_changes(app))
async def alert(changes):
    async for change in changes:
        if change.over and change.new_state is State.FAILED:
            execution = change.execution
            text = f"{execution.namespace}.{execution.flow_id} failed: execution {execution.id}"
            async with app.http_client.post(os.environ["ALERT_URL"], json={"text": text}) as response:
                response.raise_for_status()


if __name__ == "__main__":
    app.main()
