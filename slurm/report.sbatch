#!/bin/bash
{% for directive in directives %}
#SBATCH {{ directive }}
{% endfor %}
#SBATCH --nodes=1
#SBATCH --ntasks=1

# Writes a run directory's reports, whether or not its shards succeeded.
{% include "environment.sh" %}

run_directory={{ run_directory | quote }}
write_report() {
  local format=$1 path=$run_directory/$2 temporary_path=$run_directory/.$2.$$
  {{ python_command }} -m hintmix report "$run_directory" --format "$format" >"$temporary_path" &&
    mv "$temporary_path" "$path"
}
{% for format, file_name in reports.items() %}
write_report {{ format }} {{ file_name }} || exit
{% endfor %}
