"""RSA of many brain matrices at once: what a time course and a searchlight share."""
