enabled: true
project: slidebench
entity: null
mode: auto  # online when logged in and the service answers, else offline
