// An OpenID provider at which alice, of the group checkout-devs, is always signed in and agrees to everything.

import { createServer } from "node:http";
import { pathToFileURL } from "node:url";

const [library, issuer, callback, clientId, clientSecret] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(library));

const ALICE = { sub: "alice", email: "alice@acme.test", email_verified: true, groups: ["staff", "checkout-devs"] };

// The library's own pages load a font from elsewhere, and wait for a click.
function submitAtOnce(context, form) {
  context.body = `<!doctype html>${form}<script>document.forms[0].submit()</script>`;
}

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: clientId,
      client_secret: clientSecret,
      redirect_uris: [callback],
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    },
  ],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  // The command line renews a token that is this near its end.
  ttl: { IdToken: 80 },
  findAccount: () => ({ accountId: ALICE.sub, claims: () => ALICE }),
  features: {
    devInteractions: { enabled: false },
    revocation: { enabled: true },
    deviceFlow: {
      enabled: true,
      userCodeConfirmSource: submitAtOnce,
      successSource: (context) => {
        context.body = "<!doctype html>The device is signed in.";
      },
    },
  },
});
provider.on("grant.success", (context) => console.log("granted", context.oidc.params.grant_type));
provider.on("grant.revoked", () => console.log("revoked"));

async function agree(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: ALICE.sub, clientId });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId: ALICE.sub }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
const { hostname, port } = new URL(issuer);
createServer((request, response) => {
  const handle = request.url.startsWith("/interaction/") ? agree : answer;
  handle(request, response);
}).listen(port, hostname);
