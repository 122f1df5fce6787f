#!/usr/bin/env bash
# Usage: follow.sh NAME COMMAND… Gives COMMAND each new configuration, and reports how that went.
# If COMMAND fails, it is tried again after 1 s, then at doubling gaps of up to 30 s.
name=$1 seen='' applied='' error='' wait=30
api() { curl -fsS -m 40 -H @<(echo "Authorization: Bearer $OUTWEIR_TOKEN") "${OUTWEIR_SERVER:-http://127.0.0.1:7490}/api/v1/$1" "${@:2}"; }
while :; do
  news=$(api "config?after=$seen&wait=${wait}s") || { sleep 2; continue; }
  if [[ $news ]]; then document=$news seen=$(jq -r .revision <<<"$news") retry=1; fi
  if [[ $seen == "$applied" ]] || "${@:2}" <<<"$document"; then
    applied=$seen error='' wait=30
  else
    error="$2 failed on $seen, with status $?" wait=$retry retry=$((retry < 15 ? retry * 2 : 30))
  fi
  api "subscribers/$name" -X PUT -o /dev/null -d "$(jq -n --arg applied "$applied" --arg error "$error" '{$applied, $error}')"
done
