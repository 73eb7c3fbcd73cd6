"""What any program needs: processes, files, errors and progress."""
