# Snakemake applies this profile to every run.
scheduler: greedy  # the default scheduler runs a solver after every job, which competes with timed jobs
keep-going: true  # so that a failed download stops only its own data set
rerun-incomplete: true
show-failed-logs: true
max-checksum-file-size: 1GB  # so that touching a large result reruns nothing
