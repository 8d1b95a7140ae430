package io.ackgate;

import java.io.ByteArrayOutputStream;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.util.Base64;
import java.util.HexFormat;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The JDK reads only PKCS #8 keys, while many issuers write "RSA PRIVATE KEY" or "EC PRIVATE KEY",
 * which the gateway and the other SDKs take. PKCS #8 is such a key in an envelope (RFC 5208).
 */
final class PrivateKeys {
  private static final Pattern OLDER_FORM =
      Pattern.compile("-----BEGIN (RSA|EC) PRIVATE KEY-----([A-Za-z0-9+/=\\s]+)-----END");
  private static final byte[] VERSION_ZERO = HexFormat.of().parseHex("020100");
  private static final byte[] RSA_ALGORITHM = HexFormat.of().parseHex("06092a864886f70d0101010500");
  private static final byte[] EC_ALGORITHM = HexFormat.of().parseHex("06072a8648ce3d0201");
  private static final byte SEQUENCE = 0x30;
  private static final byte OCTET_STRING = 0x04;
  private static final byte EC_PARAMETERS = (byte) 0xa0;

  private PrivateKeys() {}

  /** Returns any other text as it is, for the TLS library to judge. */
  static String toPkcs8(String pem) {
    Matcher block = OLDER_FORM.matcher(pem);
    if (!block.find()) {
      return pem;
    }
    try {
      byte[] key = Base64.getMimeDecoder().decode(block.group(2));
      byte[] algorithm =
          block.group(1).equals("RSA")
              ? encode(SEQUENCE, RSA_ALGORITHM)
              : encode(SEQUENCE, EC_ALGORITHM, find(EC_PARAMETERS, find(SEQUENCE, key)));
      byte[] wrapped = encode(SEQUENCE, VERSION_ZERO, algorithm, encode(OCTET_STRING, key));
      return "-----BEGIN PRIVATE KEY-----\n"
          + Base64.getMimeEncoder().encodeToString(wrapped)
          + "\n-----END PRIVATE KEY-----\n";
    } catch (IllegalArgumentException | BufferUnderflowException malformed) {
      return pem;
    }
  }

  /** The content of the first DER element that has this tag. */
  private static byte[] find(byte tag, byte[] elements) {
    ByteBuffer input = ByteBuffer.wrap(elements);
    while (true) {
      byte found = input.get();
      int length = input.get() & 0xff;
      if (length > 0x80) {
        length = length == 0x81 ? input.get() & 0xff : input.getShort() & 0xffff;
      }
      byte[] content = new byte[length];
      input.get(content);
      if (found == tag) {
        return content;
      }
    }
  }

  private static byte[] encode(byte tag, byte[]... parts) {
    ByteArrayOutputStream content = new ByteArrayOutputStream();
    for (byte[] part : parts) {
      content.writeBytes(part);
    }
    ByteArrayOutputStream element = new ByteArrayOutputStream();
    element.write(tag);
    if (content.size() > 0xff) {
      element.write(0x82);
      element.write(content.size() >> 8);
    } else if (content.size() > 0x7f) {
      element.write(0x81);
    }
    element.write(content.size());
    element.writeBytes(content.toByteArray());
    return element.toByteArray();
  }
}
