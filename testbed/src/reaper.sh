#!/bin/sh
# Reads "add GROUP" and "forget GROUP" until its input closes, then ends the process groups that
# are left and deletes the folder $1.
trap '' INT TERM HUP
groups=' '
while read -r action group; do
  case $action in
    add) groups="$groups$group " ;;
    forget) groups="${groups%%" $group "*} ${groups#*" $group "}" ;;
  esac
done
if [ "$groups" != ' ' ]; then
  # Postgres needs a moment to give back its shared memory.
  for group in $groups; do kill -s TERM -- "-$group"; done
  sleep 0.5
  for group in $groups; do kill -s KILL -- "-$group"; done
  sleep 0.1
fi
rm -rf "$1"
