export default function Approve({ digest }: { digest: string }) {
  return digest;
}
