"""The flow agent's rules: whatever must be decided once for a flow, across all of its executions.

KEY                  Deployed: the latest revision
KEY/slots            Slots
KEY/claim/EXECUTION  Claim
KEY/holder/EXECUTION Claimant, so that the holders can be listed without the queue
KEY/queue/PLACE      Claimant that waits
KEY/schedule/TRIGGER Schedule
KEY/cursor/TRIGGER   Cursor of an outside trigger
KEY/position/LOG     Positions of the outside triggers that read that log
KEY/window/ID        Window of some preconditions
"""
