{{/* A regular expression for one character of what src/types/cron.rs takes for white space. */}}
{{- define "berth.cron.space" }}[\s\v\x85\pZ]{{ end }}

{{/* Takes regular expressions for a field's numbers, and perhaps its names. Gives one for the whole field. */}}
{{- define "berth.cron.field" -}}
{{- $value := printf "[+]?0*(%s)" (first .) }}
{{- range rest . }}{{ $value = printf "(%s|(?i:%s))" $value . }}{{ end }}
{{- $item := printf "([*?]|%s(-%s)?)(/[+]?0*[1-9][0-9]*)?" $value $value }}
{{- printf "%s(,%s)*" $item $item }}
{{- end }}

{{/* Takes regular expressions for days and months. Gives one for those two fields, if they list nothing else. */}}
{{- define "berth.cron.dates" -}}
{{- $day := printf "0*%s([-/][-/0-9]+)?" (first .) }}
{{- printf "%s(,%s)* +(%s)(,(%s))*" $day $day (last .) (last .) }}
{{- end }}

{{/*
Takes a field's name, and a word that it takes beside schedules, or "". Gives validations of the variable schedules, a
list of strings. They take all that src/types/cron.rs does. Of the rest they miss only a date that never comes and is
written in a roundabout way, as with a range of months, which the controller reports.
*/}}
{{- define "berth.cel.schedules" -}}
{{- $field := first . }}
{{- $word := last . }}
{{- $months := list "jan" "feb" "mar" "apr" "may" "jun" "jul" "aug" "sep" "oct" "nov" "dec" }}
{{- $weekdays := list "sun" "mon" "tue" "wed" "thu" "fri" "sat" }}
{{- $numbers := dict }}
{{- range $at, $name := $months }}{{ $_ := set $numbers $name (add1 $at) }}{{ end }}
{{- range $at, $name := $weekdays }}{{ $_ := set $numbers $name $at }}{{ end }}
{{- $space := include "berth.cron.space" . }}
{{- $fields := list
  (include "berth.cron.field" (list "[1-5]?[0-9]"))
  (include "berth.cron.field" (list "1?[0-9]|2[0-3]"))
  (include "berth.cron.field" (list "[1-9]|[12][0-9]|3[01]"))
  (include "berth.cron.field" (list "[1-9]|1[0-2]" (join "|" $months)))
  (include "berth.cron.field" (list "[0-6]" (join "|" $weekdays))) }}
{{- $forms := list "@(hourly|daily|midnight|weekly|monthly|yearly|annually)" (join (printf "%s+" $space) $fields) }}
{{- $february := include "berth.cron.dates" (list "3[01]" "0*2|feb") }}
{{- $shortMonths := include "berth.cron.dates" (list "31" "0*([2469]|11)|feb|apr|jun|sep|nov") -}}
- expression: >-
    variables.schedules.all(text, {{ with $word }}text.lowerAscii() == '{{ lower . }}' || {{ end }}text.matches(r'^{{ $space }}*({{ join "|" $forms }}){{ $space }}*$'))
  message: >-
    {{ $field }}: must be five fields as for a CronJob, such as "0 2 * * *", or a word such as @daily{{ with $word }}, or {{ . }}{{ end }}
- expression: >-
    variables.schedules.all(text, text.lowerAscii().findAll('[+0-9a-z]+-[+0-9a-z]+').map(span, span.split('-').map(word,
    word.matches('^[+0-9]') ? int(word) : {{ toJson $numbers }}[word])).all(ends, ends[0] <= ends[1]))
  message: "{{ $field }}: a range must not end before it starts; write 22-23,0-2 for 22-2"
# A schedule that also names days of the week runs on those.
- expression: >-
    variables.schedules.all(text, !text.lowerAscii().matches('^ *[^ ]+ +[^ ]+ +({{ $february }}|{{ $shortMonths }}) +[*?] *$'))
  message: "{{ $field }}: it would never run, because none of its months has that day"
{{- end }}

{{/*
Takes the keys of a schedule, a count, a time zone, a standby's interval, onNodeLoss and nodeLossAfter.
Needs the variables now and before, which are lists of maps.
Gives a variable for each key, with the values that this request adds or changes.
*/}}
{{- define "berth.cel.settings" -}}
{{- $keys := . -}}
{{- range $at, $name := list "schedules" "counts" "zones" "intervals" "choices" "delays" }}
{{- $key := index $keys $at }}
- name: {{ $name }}
  expression: >-
    variables.now.map(settings, string(settings[?'{{ $key }}'].orValue(''))).filter(text,
    text != '' && !variables.before.exists(settings, settings[?'{{ $key }}'].orValue('') == text))
{{- end }}
{{- end }}

{{/* Takes what a message puts before a key, those six keys, and a word as above. Gives validations of those variables. */}}
{{- define "berth.cel.settingRules" -}}
{{- $place := first . }}
{{- $keys := index . 1 }}
{{- $zone := printf "%s %s: must be the name of a time zone, such as Europe/Berlin" $place (index $keys 2) }}
{{- include "berth.cel.schedules" (list (printf "%s %s" $place (first $keys)) (last .)) }}
- expression: variables.counts.all(text, text.matches('^[+]?0*([1-9][0-9]{0,2}|1000)$'))
  message: "{{ $place }} {{ index $keys 1 }}: must be a whole number from 1 to 1000"
# An unknown zone is an error, for which the API server prints the expression and not the message.
- expression: |-
    // {{ $zone }}
    variables.zones.all(zone, zone != 'Local' && !zone.contains(':') && timestamp(0).getHours(zone) >= 0)
  message: {{ quote $zone }}
- expression: variables.intervals.all(text, text.matches('^(?i:never)$') || {{ include "berth.cel.within" (list "1s" 1) }})
  message: "{{ $place }} {{ index $keys 3 }}: must be a duration from 1s to 1d, such as 10s, or Never"
- expression: variables.choices.all(text, text.matches('^([Ww]ait|[Ss]tandby|[Bb]ackup|[Ee]mpty)$'))
  message: "{{ $place }} {{ index $keys 4 }}: must be Wait, Standby, Backup or Empty"
- expression: variables.delays.all(text, {{ include "berth.cel.within" (list "15s" 30) }})
  message: "{{ $place }} {{ index $keys 5 }}: must be a duration from 15s to 30d, such as 30s or 10m"
{{- end }}

{{/* Takes the shortest duration, and the longest in days. Says whether `text` is one of those. CEL's own have no days. */}}
{{- define "berth.cel.within" -}}
{{- $rest := "([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$" -}}
text == '{{ last . }}d' || text.matches('^[0-9]{1,2}d{{ $rest }}') && int(text.split('d')[0]) > 0 && int(text.split('d')[0]) < {{ last . }}
{{- print " " }}|| text.matches('^{{ $rest }}') && duration(text) >= duration('{{ first . }}') && duration(text) <= duration('{{ mul (last .) 24 }}h')
{{- end }}
