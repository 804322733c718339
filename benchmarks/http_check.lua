-- For wrk: posts the first argument, and counts the responses that are a 200 with the second.

local threads = {}

function setup(thread)
  threads[#threads + 1] = thread
end

function init(arguments)
  wrk.method, wrk.body = "POST", arguments[1]
  expected, right = arguments[2], 0
end

function response(status, headers, body)
  if status == 200 and body == expected then
    right = right + 1
  end
end

function done(summary)
  local all_right = 0
  for _, thread in ipairs(threads) do
    all_right = all_right + thread:get("right")
  end
  local errors = summary.errors
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("%d %d %d", all_right, summary.requests - all_right + lost, summary.duration))
end
