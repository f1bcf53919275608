"""What `stylegan doctor` checks and times on a new machine."""
