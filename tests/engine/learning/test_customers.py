"""A daemon finds out by itself that it has several domains, and says what a report does."""

from tests.support.basics import until
from tests.support.messages.mailings import CHECKED, newsletter

ANN, AMY, BO = "ann@a.example", "amy@a.example", "bo@b.example"


def test_a_second_domain_is_met_in_the_mail(start):
    daemon = start(authserv_ids=list(CHECKED["authserv_ids"]), workers=2)
    daemon.teach_samples()

    def others():
        return daemon.classify(newsletter(BO), user=BO)["verdict"]

    assert daemon.report("spam", newsletter(ANN), user=ANN)["site"] == "taught"
    until(lambda: others() != "spam")
    colleagues = daemon.classify(newsletter(AMY), user=AMY)
    assert colleagues["verdict"] == "spam"
    assert others() != "spam"
    assert "another user of the same domain" in daemon.run("explain", colleagues["id"]).stdout
    assert "counts for this user's domain" in daemon.run("users", ANN).stdout
    assert daemon.report("spam", newsletter(ANN, 1), user=ANN)["site"] == "domain"
