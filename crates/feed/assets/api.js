// Calls to the service. The admin key stays in this tab, and is never a cookie that another site could ride on.

export class Refusal extends Error {}

export async function call(path, body) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const answer = await fetch(path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  const content = await answer.json();
  if (!answer.ok) throw new ([401, 403].includes(answer.status) ? Refusal : Error)(content.detail);
  return content;
}
