# shellcheck shell=bash
# Completion of exoc for bash 3.2 and later.
_exoc() {
	# bash cuts words at = and :, which flags and models' names hold, so they are joined again.
	local rest=" ${COMP_LINE:0:COMP_POINT}" words=() piece
	for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
		[[ $rest != [[:space:]]* ]] || words+=("")
		rest=${rest#"${rest%%[![:space:]]*}"}
		words[${#words[@]} - 1]+=${rest:0:${#piece}}
		rest=${rest:${#piece}}
	done
	words=("${words[@]#[\"\']}")
	local typed=${words[${#words[@]} - 1]} kind word
	local kept=${typed%"$2"}
	COMPREPLY=()
	{
		read -r kind
		while IFS=$'\t' read -r word _; do
			printf -v word %q "${word#"$kept"}"
			COMPREPLY+=("$word")
		done
	} < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)

	# With no reply, bash offers files by itself.
	if [[ $kind != files ]]; then
		compopt +o default 2>/dev/null
	elif ((${#COMPREPLY[@]})); then
		while IFS= read -r word; do
			printf -v word %q "$word"
			COMPREPLY+=("$word")
		done < <(compgen -f -- "$2")
	fi
	return 0
}
complete -o default -F _exoc exoc
