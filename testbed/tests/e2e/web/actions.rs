//! The forms: each is for its role, is refused from another site, and does no harm when sent twice.

use super::*;

struct User<'a> {
    fleet: &'a Fleet,
    cookie: String,
}

impl User<'_> {
    fn post(&self, action: &str, fields: &[(&str, &str)], header: (&str, &str)) -> u16 {
        let form = http::client(None).unwrap().post(self.fleet.url(action)).form(fields);
        http::send(form.header("cookie", &self.cookie).header(header.0, header.1)).unwrap().status.as_u16()
    }

    /// First has another site send it, and `others`, who may not.
    #[track_caller]
    fn click_twice(&self, action: &str, fields: &[(&str, &str)], others: &[&Self]) {
        let audit = || self.fleet.cli("audit");
        let before = audit();
        let ours = ("sec-fetch-site", "same-origin");
        for forged in [
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-site", "same-site"),
            ("origin", "https://evil.test"),
        ] {
            assert_eq!(self.post(action, fields, forged), 403, "{action} {forged:?}");
        }
        others.iter().for_each(|other| assert_eq!(other.post(action, fields, ours), 403, "{action}"));
        assert_eq!(audit(), before);
        assert_eq!(self.post(action, fields, ours), 303, "{action}");
        let once = audit();
        assert_eq!(
            (self.post(action, fields, ("origin", &self.fleet.url(""))), audit()),
            (303, once),
            "{action}"
        );
    }

    fn page(&self, path: &str) -> String {
        self.fleet.open(path, &self.cookie).text()
    }
}

#[test]
fn a_team_asks_and_checks_again_and_an_admin_approves() {
    let waves = json!([{"name": "later", "approval": true, "notBefore": "2099-01-01"}]);
    let fleet = Fleet::start(&[signed("warn"), ours("Rollout", "signed", json!({"waves": waves}))]);
    let (old, late, foreign) = (fleet.unsigned("old"), fleet.unsigned("late"), fleet.unsigned("foreign"));
    let mut prod = Reporter::join(&fleet, "prod");
    prod.add_namespace("shop", "shop");
    prod.sync(
        vec![
            deployed("shop", "old", &[&old]),
            deployed("shop", "late", &[&late]),
            deployed("bank", "ledger", &[&foreign]),
        ],
        Vec::new(),
    );
    fleet.await_failing(&["prod/late", "prod/ledger", "prod/old"]);
    fleet.add_token("dev", "--role viewer --team shop");
    fleet.add_token("auditor", "--role viewer");
    let [admin, dev, auditor] = [None, Some("dev"), Some("auditor")]
        .map(|config| User { fleet: &fleet, cookie: fleet.cookie_of(config) });

    let own_page = "/workload?cluster=prod&namespace=shop&kind=Deployment&name=old";
    assert!(
        dev.page(own_page).contains("action=\"request-exception\"")
            && !auditor.page(own_page).contains("request-exception")
    );
    let workload = [("cluster", "prod"), ("namespace", "shop"), ("kind", "Deployment"), ("name", "old")];
    let terms = [("policy", "signed"), ("reason", "<b>vendor</b>"), ("expires", "2099-01-01")];
    dev.click_twice("/request-exception", &[&workload[..], &terms].concat(), &[&auditor]);
    assert_contains(&admin.page("/exceptions"), "&lt;b&gt;vendor");
    let request = fleet.json("exceptions requests")[0]["name"].take();
    admin.click_twice(
        "/answer-request",
        &[("name", request.as_str().unwrap()), ("answer", "approve")],
        &[&dev, &auditor],
    );
    fleet.await_failing(&["prod/late", "prod/ledger"]);
    assert_contains(&text_of(&dev.page(own_page)), "admitted by an exception");

    assert_contains(&admin.page("/policy?name=signed"), "action=\"approve-wave\"");
    admin.click_twice("/approve-wave", &[("policy", "signed"), ("name", "later")], &[&dev, &auditor]);
    assert_eq!(fleet.json("audit")[0]["action"], "rollout approve signed --wave later");

    let name = |image: &Image| format!("{}/{}@{}", image.host, image.repository, image.digest);
    assert_eq!(
        dev.post("/check-again", &[("image", &name(&foreign))], ("sec-fetch-site", "same-origin")),
        404
    );
    RELEASE.sign(&late, Legacy).unwrap();
    dev.click_twice("/check-again", &[("image", &name(&late))], &[&auditor]);
    fleet.await_failing(&["prod/ledger"]);
}
