# A user took a message out of Junk. Deleting it, or filing it as junk again, is no rescue.
require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables", "special-use"];

if environment :matches "imap.mailbox" "*" {
  set "mailbox" "${1}";
  set :lower "name" "${1}";
}

# Clients often make a trash folder of their own, which the server has not marked as one.
if anyof (
  specialuse_exists "${mailbox}" "\\Trash",
  specialuse_exists "${mailbox}" "\\Junk",
  string :contains "${name}" [
    "junk", "spam", "trash", "deleted", "papierkorb", "gelöscht", "corbeille", "supprimés",
    "papelera", "eliminad", "cestino", "eliminat", "lixeira", "excluíd", "prullenbak",
    "verwijderde", "papperskorg", "Корзина", "Удаленные", "ゴミ箱", "削除済み", "已删除"
  ],
  string :matches "${name}" ["bin", "*/bin", "*.bin", "* bin", "kosz"]
) {
  stop;
}

if environment :matches "imap.user" "*" {
  pipe :copy "nbfilter-report" ["ham", "${1}"];
}
