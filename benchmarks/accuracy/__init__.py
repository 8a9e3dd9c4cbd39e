"""The accuracy of kdask's k, compared with each single criterion and with their vote."""
