/** esbuild puts such a file into the bundle, as base64. */
declare module "*.gz" {
  const base64: string;
  export default base64;
}
