#!/bin/sh
# Hands the task to the node's container-manage, or else to the copy that the built collection
# carries. Whatever goes wrong, it answers in JSON.
#
# The collection's action plugin speaks to it through these variables:
#   CARRIED_PROGRAMS  what the collection carries, as words of the form ARCHITECTURE-SHA256
#   CARRIED_UPLOAD    the file that it has uploaded, after an answer with `wanted_program`
#   CARRIED_KEEP      1 if that may stay on the node
#   CARRIED_PROBE     1 to find the program, and not run the task

# The oldest release that knows all of this collection's arguments.
major=2 minor=0

machine=$(uname -m)
user=$(id -u)

# refuse MESSAGE [JSON_MEMBER]
refuse() {
    message=$(printf %s "$1" | tr -c '[:print:]' ' ' | sed 's/["\\]/\\&/g')
    printf '{"failed": true, "msg": "%s"%s}\n' "$message" "${2:+, $2}"
    exit 1
}

# A script, or a program for a processor that is not listed, is left for the kernel to judge.
check_architecture() {
    case $(od -An -v -tx1 -N20 "$program" 2>/dev/null | tr -d ' \n') in
    7f454c46*3e00) built_for=x86_64 ;;
    7f454c46*b700) built_for=aarch64 ;;
    *) return ;;
    esac
    [ "$built_for" = "$machine" ] ||
        refuse "$called is built for $built_for, and this node is $machine"
}

# The carried copy never stands in for an installed release of another version, whose daemon would
# share the state with it.
check_version() {
    said=$("$program" --version 2>&1 </dev/null) || refuse "$called cannot be run: $said"
    version=$(echo "$said" | sed -n 's/^container-manage \([0-9]\{1,\}\.[0-9]\{1,\}\..*\)/\1/p')
    [ -n "$version" ] || refuse "$called does not tell its version: $said"
    rest=${version#*.}
    if [ "${version%%.*}" -gt $major ]; then
        remedy="use the module and the roles of that release"
    elif [ "${version%%.*}" -lt $major ] || [ "${rest%%.*}" -lt $minor ]; then
        remedy="upgrade it"
    else
        return
    fi
    refuse "$called is version $version, and this module needs $major.$minor or a later $major.x: $remedy"
}

# The directories that may hold the carried copy, a line for each. Any of them may be mounted
# noexec. Under sudo HOME may be another user's, and root must run nothing from there.
places() {
    if [ "$user" = 0 ]; then
        printf '%s/container-manage-ansible\n' /var/cache ~root/.cache /run
    else
        printf '%s/container-manage-ansible\n' "${HOME:-}/.cache" "/run/user/$user"
    fi
}

has_digest() {
    [ -f "$1" ] && [ "$(sha256sum <"$1")" = "${carried#*-}  -" ]
}

find_kept() {
    while read -r place; do
        program=$place/container-manage
        [ -x "$program" ] && has_digest "$program" && return
    done <<PLACES
$(places)
PLACES
    return 1
}

# Unpacks the upload on the file system of `place`, and makes no directory yet.
unpack() {
    near=$place
    while [ ! -d "$near" ]; do near=$(dirname "$near"); done
    trouble="cannot be written"
    program=$(mktemp "$near/.container-manage.XXXXXX" 2>/dev/null) || return
    if gzip -dc <"$CARRIED_UPLOAD" >"$program" 2>/dev/null && chmod 700 "$program"; then
        trouble="is mounted noexec"
        [ -x "$program" ] && return
    fi
    rm -f "$program"
    return 1
}

# Leaves the upload in the first place that will do. A copy that may not stay is run through a
# descriptor, so that not even a kill leaves it behind.
take_upload() {
    troubles=
    while read -r place; do
        if unpack; then
            if ! has_digest "$program"; then
                rm -f "$program"
                refuse "the collection's container-manage is damaged: install the collection again"
            fi
            if [ "${CARRIED_KEEP:-}" = 1 ] && (umask 077 && mkdir -p "$place") &&
                mv -f "$program" "$place/container-manage"; then
                program=$place/container-manage
            else
                exec 3<"$program"
                rm -f "$program"
                program=/proc/self/fd/3
            fi
            return
        fi
        troubles="$troubles $place $trouble;"
    done <<PLACES
$(places)
PLACES
    refuse "the collection's container-manage cannot be run on this node:$troubles install the package"
}

find_carried() {
    [ -n "${CARRIED_PROGRAMS:-}" ] ||
        refuse "container-manage is not on this node: install its package, or use the built collection"
    carried=
    for one in $CARRIED_PROGRAMS; do
        [ "${one%-*}" != "$machine" ] || carried=$one
    done
    [ -n "$carried" ] ||
        refuse "container-manage is not on this node, and the collection has none for $machine"
    find_kept && return
    [ -n "${CARRIED_UPLOAD:-}" ] ||
        refuse "container-manage has to be uploaded" "\"wanted_program\": \"$carried\""
    take_upload
}

PATH=$PATH:/usr/local/bin:/usr/bin
if program=$(command -v container-manage); then
    called=$program
else
    called="the collection's container-manage"
    find_carried
fi
check_architecture
check_version
if [ "${CARRIED_PROBE:-}" = 1 ]; then
    echo '{"program_is_ready": true}'
    exit
fi
# Ansible puts the arguments here, as one line of JSON, and only in this style of module does 2.14
# decrypt inline vault values. The quotes keep the shell from reading them, and no process gets them
# on its command line.
exec "$program" module /dev/stdin <<'ARGUMENTS'
<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>
ARGUMENTS
