"""The one classify and the one learn that SMTP, HTTP and the command line share."""
