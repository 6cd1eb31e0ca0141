# At delivery. This teaches nothing: the filter never learns from its own verdicts.
require ["fileinto", "mailbox"];

if header :is "X-Spam-Flag" "YES" {
  fileinto :create "Junk";
  stop;
}
