#compdef exoc
# Completion of exoc for zsh. It works as the file _exoc in fpath, or sourced after compinit.
_exoc() {
	local program=${(Q)words[1]} result=1
	local -a lines=("${(@f)$(${program/#\~/$HOME} __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
	local -a described=("${(@)${(@)lines[2,-1]//:/\\:}/$'\t'/:}")
	_describe exoc described && result=0
	if [[ $lines[1] == files ]]; then
		compset -P 1 '-*='
		_files && result=0
	fi
	return result
}

if [[ $funcstack[1] == _exoc ]]; then
	_exoc "$@"
else
	compdef _exoc exoc
fi
