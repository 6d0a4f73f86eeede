# Completion of exoc for fish.
function __exoc_ask
    set -l words (commandline -opc)
    set -l typed (commandline -ct | string unescape)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    set -e words[1]
    $program __complete $words "$typed" 2>/dev/null
end

complete -c exoc -f -a '(__exoc_ask)[2..]'
complete -c exoc -F -n 'contains -- files (__exoc_ask)[1]'
