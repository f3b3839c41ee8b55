"""What the server, the sites and the workstation share."""
