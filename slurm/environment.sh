{% for name, value in environment_variables.items() %}
export {{ name }}={{ value | quote }}
{% endfor %}
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}
{% for line in setup_lines %}
{{ line }}
{% endfor %}
cd {{ working_directory | quote }} || exit

