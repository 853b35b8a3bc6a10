-- A server has a new run id after each restart, and a replica has its own.
local serverInfo = redis.call('INFO', 'server')
local run = string.match(serverInfo, 'run_id:(%x+)')
