"""Lightning callbacks: the self-critical reward, checkpoints, schedules and logging."""
