-- Schedules, replaces or cancels one message.
local schedule = schedule_keys()
local cancelled = change_schedule(schedule, argument())
renew_quiet(schedule)
touch(schedule.messages)
return cancelled
