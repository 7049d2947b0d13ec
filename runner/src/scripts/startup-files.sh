# shellcheck shell=bash
# Run by an interactive bash, so that it gets past the guard at the top of ~/.bashrc. It reads the startup files of both
# login and other shells, and writes the exported variables to the file $1, each as NAME=value and a NUL.

unset HISTFILE
__berth_result=$1
shift
# A file that ends by starting another shell must not keep the others from being read.
# shellcheck disable=SC2317 # The files call it.
exec() { :; }
for __berth_file in /etc/profile /etc/bash.bashrc /etc/bashrc ~/.profile ~/.bash_login ~/.bash_profile ~/.bashrc; do
    # shellcheck disable=SC1090
    if [[ -f $__berth_file ]]; then . "$__berth_file"; fi
    set +eu
    # After each file, because the next may exit the shell.
    compgen -e | while IFS= read -r __berth_name; do
        printf '%s=%s\0' "$__berth_name" "${!__berth_name-}"
    done >|"$__berth_result"
done
