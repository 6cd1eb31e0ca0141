<?php
// For Roundcube, as plugins/markasjunk/config.inc.php: the Junk and Not junk buttons teach nbfilter.
// The web server's user must be in the group nbfilter-report.
// With the Dovecot hook in place the move teaches too. That is harmless: a message counts once.

$config['markasjunk_learning_driver'] = 'cmd_learn';
$config['markasjunk_spam_cmd'] = '/usr/local/bin/nbfilter-report spam %u < %f';
$config['markasjunk_ham_cmd'] = '/usr/local/bin/nbfilter-report ham %u < %f';
