// A real OpenID Connect provider. Any password signs in as one of the accounts in accounts.json.
import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const accounts = () => JSON.parse(readFileSync("accounts.json", "utf8"));
const provider = new Provider("http://localhost:7100", {
  clients: [
    {
      client_id: "berth",
      client_secret: "s3cret +/%",
      redirect_uris: ["http://127.0.0.1:7000/v1/sign-in/callback"],
    },
  ],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts()[sub] }) }),
});
provider.listen(7100, "127.0.0.1", () => console.error("berth is ready to be signed in to"));
