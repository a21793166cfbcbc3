//! A user with only the role `edit`, in the test's namespace.

use super::*;

pub struct Tenant<'a>(&'a Member);

impl<'a> Tenant<'a> {
    pub fn of(cluster: &'a Member) -> Self {
        // With no controller to aggregate `edit`, its parts stand for it.
        for role in ["edit", "system:aggregate-to-edit", "system:aggregate-to-view"] {
            cluster
                .kubectl(&format!("create rolebinding {role} --clusterrole={role} --user=tenant"))
                .admitted();
        }
        eventually("the tenant's rights", || cluster.kubectl("auth can-i list pods --as=tenant").0.is_ok());
        Self(cluster)
    }

    /// Adds one rule of a Role to the tenant's rights.
    pub fn allow(&self, rule: Value) {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "more"}, "rules": [rule]});
        self.0.create(&role).admitted();
        self.0.kubectl("create rolebinding more --role=more --user=tenant").admitted();
        let resource = rule["resources"][0].as_str().unwrap();
        eventually("the tenant's new right", || {
            self.kubectl("auth can-i --list").0.stdout.contains(resource)
        });
    }

    pub fn kubectl(&self, command: &str) -> Answer {
        self.0.kubectl(&format!("{command} --as=tenant"))
    }

    pub fn create(&self, object: &Value) -> Answer {
        self.0.kubectl_with("create --as=tenant --validate=false -o json -f -", object)
    }

    pub fn apply(&self, object: &Value) -> Answer {
        self.0.kubectl_with("apply --as=tenant --validate=false -o json -f -", object)
    }

    pub fn run(&self, image: &str) -> Answer {
        self.create(&pod(image))
    }

    /// Creates an object at an API path without kubectl, and returns the status code.
    pub fn post(&self, path: &str, object: &Value) -> u16 {
        let request = self.0.cluster().request(reqwest::Method::POST, path);
        http::send(request.header("Impersonate-User", "tenant").json(object)).unwrap().status.as_u16()
    }
}
